store_fixture = static_library('store_fixture', 'fixture.c', dependencies: [store, cmocka])

foreach name : ['allow', 'c10d', 'conversation', 'inquiry', 'server', 'service', 'table']
  test('store_' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: store_fixture,
      dependencies: [store, cmocka]),
    suite: 'unit',
    timeout: 180)
endforeach
