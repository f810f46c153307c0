from inferfleet.router.main import main

main()
