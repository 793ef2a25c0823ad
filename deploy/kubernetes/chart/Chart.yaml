apiVersion: v2
name: muster
description: A pool that keeps distributed training running while hosts come, go and fail
type: application
version: 0.3.0
appVersion: 0.3.0
