from gedump.cli import main

main(prog_name="gedump")
