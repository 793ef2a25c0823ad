discovery_fixture = static_library('discovery_fixture', 'fixture.c',
  dependencies: [discovery, cmocka])

foreach name : ['dns', 'file', 'host_text', 'launcher', 'polling', 'ray', 'script', 'slurm']
  test('discovery_' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: discovery_fixture,
      dependencies: [discovery, cmocka, libevent_extra]),
    suite: 'unit',
    timeout: 180)
endforeach
