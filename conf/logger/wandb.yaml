_target_: pipelines.tracking.Wandb
project: null # the W&B project; null is $WANDB_PROJECT, or else image-pipelines
entity: null # the W&B user or team; null is your default entity
name: null # the run's name; null builds one from the dataset, aug preset and folder, or from a sweep job's swept values
group: null # the W&B group; null groups a sweep's jobs under the name of the sweep's folder
tags: [] # W&B tags; a run on the built-in sample also gets sample-data
mode: auto # online, offline, or auto, which is online if you are logged in
timeout: 30 # seconds to wait for W&B before logging offline instead
finish_timeout: 15 # seconds to wait for uploads at the end of the run; increase it for a large model
log_model: false # log the best checkpoint as a W&B artifact when the run finishes
