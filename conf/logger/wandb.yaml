kind: wandb
project: ${oc.env:WANDB_PROJECT,rwx_lightning}
entity: null
name: null
group: null
tags: []
offline: false
