_target_: pipelines.tracking.Wandb
project: null # null is $WANDB_PROJECT, or else image-pipelines
entity: null # null is your default one
name: null # null names a run by dataset, preset and folder; a sweep's job, by what differs
group: null # null groups a sweep's jobs by its folder
tags: [] # the built-in sample adds sample-data
mode: auto # online, offline, or auto: online if you are logged in
timeout: 30 # seconds to wait for the service before logging offline
finish_timeout: 15 # seconds to wait for uploads at the end; raise it for a large model
log_model: false # log the best checkpoint as an artifact when the run finishes
