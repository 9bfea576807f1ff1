"""The Kubernetes operator for KiwiStore resources."""
