subdir('standins')
subdir('sim')
subdir('ranks')
subdir('fuzz')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('unit/coordinator')
  subdir('unit/store')
  subdir('unit/secrets')
  subdir('unit/discovery')
  subdir('unit/machine')
  subdir('unit/horovod')
endif
