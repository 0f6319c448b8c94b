from distcat.cli import main

main()
