test('command',
  executable('test_command', 'test_command.c', dependencies: [os, cmocka]),
  suite: 'unit')
