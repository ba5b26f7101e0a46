apiVersion: v2
name: talos-reconciler
description: A cloud controller manager for Talos Linux that runs only when there is work
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [talos, cloud-controller-manager, serverless]
