# @package _global_
logger: null # the run folder still has every number and picture
