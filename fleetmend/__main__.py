from fleetmend.cli.main import main

main()
