apiVersion: v2
name: firecube
description: Runs IngestRuns, which turn archives of files into Zarr cubes and Parquet datasets
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.33.0-0"
