"""What the operator, the plugin and the sidecar share. Nothing here touches a volume or a network.

`protocol` and `status` have their messages, and `state` a volume's stored state. `topology` says
which instance owns a key, and `reshard` how one state becomes the next. Every error for a user is a
`refusal`, with one of `reasons`.
"""
