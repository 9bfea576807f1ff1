from kiwi_sidecar.cli import main

main(prog_name="kiwi-store")
