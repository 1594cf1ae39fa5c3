from tiered_memory.cli import main

raise SystemExit(main())
