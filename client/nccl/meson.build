fs = import('fs')
roots = get_option('nvidia_roots')
if roots.length() == 0
  roots = run_command('cuda-roots', check: true).stdout().strip().split('\n')
endif

# NVIDIA's wheels have neither pkg-config files nor unversioned names, so find_library is no use.
nvidia = {}
foreach header, names : {
    'cuda_runtime.h': ['libcudart.so', 'libcudart.so.13', 'libcudart.so.12'],
    'nccl.h': ['libnccl.so', 'libnccl.so.2']}
  foreach root : roots
    foreach folder : ['lib64', 'lib', 'lib' / host_machine.cpu_family() + '-linux-gnu']
      foreach name : names
        if (header not in nvidia and fs.exists(root / 'include' / header) and
            fs.exists(root / folder / name))
          nvidia += {header: declare_dependency(
            compile_args: root == '/usr' ? [] : ['-isystem' + root / 'include'],
            link_args: [root / folder / name, '-Wl,-rpath,' + root / folder])}
        endif
      endforeach
    endforeach
  endforeach
endforeach

cuda_and_nccl = [nvidia.get('cuda_runtime.h', []), nvidia.get('nccl.h', [])]
has_nccl = get_option('nccl').require(
  nvidia.keys().length() == 2 and
    cc.has_header_symbol('nccl.h', 'ncclCommFinalize', dependencies: cuda_and_nccl),
  error_message: 'no CUDA Toolkit with NCCL 2.14 or later; set -Dnvidia_roots').allowed()
if not has_nccl
  subdir_done()
endif

muster_nccl = declare_dependency(
  dependencies: [muster, cuda_and_nccl],
  link_with: shared_library('muster-nccl', 'nccl.c',
    include_directories: root_include,
    dependencies: [muster, cuda_and_nccl, threads],
    link_args: only_our_symbols,
    link_depends: symbols,
    version: meson.project_version(),
    soversion: '0',
    install: true))

install_headers('../include/muster_nccl.h')
pkgconfig.generate(
  name: 'muster-nccl',
  description: 'NCCL communicators that a muster job resets in place',
  requires: 'muster',
  libraries: ['-L${libdir}', '-lmuster-nccl'])
