from sayback.cli import main

main()
