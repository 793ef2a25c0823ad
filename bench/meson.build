executable('store_load', 'store_load.c', 'store_patterns.c', dependencies: [c10d, common])
executable('heartbeat_cost', 'heartbeat_cost.c', dependencies: muster)
