foreach name : ['duration', 'lines', 'lost_peer']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [common, cmocka]),
    suite: 'unit')
endforeach
