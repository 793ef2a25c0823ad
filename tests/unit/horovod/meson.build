test('registration',
  executable('test_registration', 'test_registration.c', horovod_registration,
    dependencies: [common, cmocka]),
  suite: 'unit')
