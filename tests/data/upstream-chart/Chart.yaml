# Stands in for the Talos cloud controller manager's chart. Migrating reads only a release's values
# and its ConfigMap.
apiVersion: v2
name: upstream
version: 1.0.0
