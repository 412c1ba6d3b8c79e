"""Lets `python -m keras_effnet_cli` stand in for the command."""

from keras_effnet_cli.arguments import main

main(prog_name="keras-effnet")
