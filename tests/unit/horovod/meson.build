foreach name : ['gloo_sockets', 'registration']
  test(name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [worker, cmocka]),
    suite: 'unit')
endforeach
