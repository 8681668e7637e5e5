# @package _global_
logger: null # no external logger; the run folder still gets every metric and picture
