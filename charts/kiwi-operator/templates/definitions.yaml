{{/* Helm never upgrades what is in a chart's crds/ folder. These are kept at an uninstall. */}}
{{ .Files.Get "generated/kiwistores.yaml" }}
---
{{ .Files.Get "generated/deletion-protection.yaml" }}
