executable('store_load', 'store_load.c', 'store_patterns.c', dependencies: [c10d, os])
executable('heartbeat_cost', 'heartbeat_cost.c', dependencies: muster)
executable('transfer_load', 'transfer_load.c', dependencies: proto)
executable('scale_load', 'scale_load.c', 'scale_agent.c', dependencies: worker)
