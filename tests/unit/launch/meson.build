foreach name : ['env_text', 'job_folder']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [launch, cmocka]),
    suite: 'unit')
endforeach
