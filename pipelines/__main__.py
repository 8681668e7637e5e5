from pipelines.commands import main

main()
