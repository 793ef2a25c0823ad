test('secrets',
  executable('test_secrets', 'test_secrets.c', dependencies: [worker, cmocka]),
  suite: 'unit')
