"""What clients need in order to connect: the passwords, and the certificate for TLS.

In a pod both are files beside the API's token, so a change of either restarts nothing. The operator
writes them, the sidecar gives them to the router, and its report says which are in force. Only then
does the operator tell clients, through the connection Secret.
"""
