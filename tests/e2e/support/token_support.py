"""Named tokens, and commands that are given with them."""

from pool import IDLE, Job


class Holder:
    """Someone with a token. It has the commands of a Pool, so a Job can be its own."""

    def __init__(self, pool, name, role):
        self.pool, self.name = pool, name
        self.token = pool.do("token", "create", name, "--role", role)
        self.file = pool.dir / f"{name}-{len(list(pool.dir.glob('*.token')))}.token"
        self.file.touch(0o600)
        self.file.write_text(self.token)
        self.env = {"MUSTER_TOKEN_FILE": str(self.file)}

    def muster(self, *args, **options):
        return self.pool.muster(*args, env=self.env, **options)

    def do(self, *args, **options):
        return self.pool.do(*args, env=self.env, **options)

    def spawn(self, *args):
        return self.pool.spawn(*args, env=self.env)

    def status(self, *job):
        return type(self.pool).status(self, *job)

    def submit(self, flags, program=IDLE, **options):
        return Job(self, self.pool.submit(flags, program, env=self.env, **options).id)

    def refusal(self, *args):
        """What a command that must fail says."""
        result = self.muster(*args)
        assert (result.returncode, result.stdout) == (1, ""), (args, result.stderr)
        return result.stderr
