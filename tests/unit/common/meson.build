foreach name : ['lines', 'lost_peer', 'size']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [common, cmocka]),
    suite: 'unit')
endforeach
