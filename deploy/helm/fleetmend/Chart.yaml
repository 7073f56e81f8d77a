apiVersion: v2
name: fleetmend
description: fleetmend's workers and gateway, for a Temporal that you run or rent
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.22.0-0"
