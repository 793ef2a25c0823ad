test('job_folder',
  executable('test_job_folder', 'test_job_folder.c', dependencies: [launch, cmocka]),
  suite: 'unit')
