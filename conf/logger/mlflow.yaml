kind: mlflow
tracking_uri: null # MLFLOW_TRACKING_URI, or else mlflow.db in the working folder
experiment: ${oc.env:MLFLOW_EXPERIMENT_NAME,rwx_lightning}
name: null
group: null
