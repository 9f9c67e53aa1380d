apiVersion: v2
name: berth
description: A reservation-aware external scheduler for OpenStack Nova
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
