foreach name : ['gloo_sockets', 'registration']
  test(name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [horovod_agent, cmocka]),
    suite: 'unit')
endforeach
