from shiftune.cli import main

main()
