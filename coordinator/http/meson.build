page = files('page/index.html', 'page/style.css', 'page/icon.svg', 'page/main.js', 'page/dom.js',
  'page/format.js', 'page/plot.js', 'page/pool.js', 'page/job.js', 'page/progress.js')
assets = custom_target('assets', input: page, output: 'assets.inc', capture: true,
  command: ['sh', files('embed.sh'), '@INPUT@'])

http_needs = [coordinator, limiter, openssl]
http = declare_dependency(
  dependencies: http_needs,
  link_with: static_library('http',
    'access.c', 'charts.c', 'http.c', 'json_api.c', 'log_query.c', 'metrics.c', 'tail.c', 'totals.c', assets,
    dependencies: http_needs))
