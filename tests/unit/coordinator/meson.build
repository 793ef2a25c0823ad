foreach name : ['addresses', 'admission', 'core', 'own_times']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [coordinator_core, cmocka]),
    suite: 'coordinator')
endforeach
foreach name : ['bad_links', 'clock', 'error_window', 'goodput', 'retries', 'stalls', 'topology',
                'warm_start']
  test(name, executable('test_' + name, 'test_' + name + '.c', 'scene.c',
    dependencies: [coordinator_core, cmocka]), suite: 'coordinator')
endforeach
foreach name : ['code_store', 'database', 'schema']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [coordinator, cmocka]),
    suite: 'coordinator')
endforeach
test('loop',
  executable('test_loop', 'test_loop.c', '../../../bench/scale_agent.c',
    dependencies: [coordinator, worker, cmocka]),
  suite: 'coordinator')
