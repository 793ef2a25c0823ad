foreach name : ['command', 'size', 'stalls']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [os, cmocka]),
    suite: 'unit')
endforeach
