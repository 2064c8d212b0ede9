from geistmed.cli import main

main()
