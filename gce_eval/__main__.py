from gce_eval.cli import main

main()
