{{- /* Helm never upgrades what is in a chart's crds/ folder. These are kept at an uninstall. */}}
{{- if dig "installDefinitions" true .Values.AsMap }}
{{ .Files.Get "generated/kiwistores.yaml" }}
---
{{ .Files.Get "generated/deletion-protection.yaml" }}
---
{{ .Files.Get "generated/known-fields.yaml" }}
{{- end }}
