"""The commands: each has `add_arguments(parser)` and `main(arguments, communicator)`."""

COMMANDS = {
    "run": "recover signals over the network (the default)",
    "compare": "run several methods and modes on the same measurements",
    "audit": "what some nodes learn of the others' signals",
    "sense": "write measurements for other tools",
    "traffic": "print the bytes, airtime and energy of finished runs",
    "report": "write the HTML report of a finished run",
    "sweep": "run an experiment file on this machine",
    "submit": "submit a run or an experiment file to Slurm",
    "doctor": "check the MPI set-up",
}
HELP_FLAGS = {"-h", "--help"}
