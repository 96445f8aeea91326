from ucxdiag.cli.main import main

main()
