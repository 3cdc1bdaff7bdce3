import random

from helpers import attempt, cases, fault, monitor


@cases(
    {
        None: [
            "import re\npattern = re.compile('eval|exec')  # os.system('x')",
            "from re import compile\ncompile('a')",
            "import ast, os\nprint(ast.literal_eval('1'), os.path.join('a', 'b'), os.listdir('.'), os.environ)",
            "model.eval(); frame.eval('a + b'); items.remove(1); 'a'.replace('a', 'b'); row.system",
            "df.groupby('meta.key')",
            "print('never open /etc/shadow', '.env'); skip = ['.env']; open('.env.example')",
            "with open('out.csv', 'w') as file:\n    file.write(getattr(row, name))",
            "import sys, asyncio, urllib.parse\nprint(sys.argv, file=sys.stderr)\nawait asyncio.sleep(0)",
            "# -*- coding: utf-8 -*-\nmatch x:\n    case [a, *_]: pass",
        ],
        "processes": [
            "import subprocess",
            "from subprocess import run as go",
            "import os as o\no.system('x')",
            "from os import popen",
            "from os import *\nexecvp('x', [])",
            "import os\nalias = os\nalias.fork()",
            "import os\ngetattr(os, 'system')('x')",
            "import random\nrandom._os.system('x')",
            "import posix\nposix.system('x')",
            "def later():\n    o.system('x')\nimport os as o",
            "import os\nf'{os.system(1)}'",
            "import os\nos.\uff53ystem('x')",
        ],
        "dynamic": [
            "eval('1')",
            "run = exec",
            "__import__('os')",
            "import builtins\nbuiltins.eval('1')",
            "import importlib\nimportlib.import_module('os')",
            "import os\ngetattr(os, 'sys' + 'tem')",
            "import os\n[os][0].system('x')",
            "import os\nos.__dict__['system']",
            "import sys\nsys.modules['os']",
            "().__class__.__base__.__subclasses__()",
            "eval('1')\nfrom re import compile as eval",
            "import pickle\npickle.loads(data)",
        ],
        "files": [
            "import shutil\nshutil.rmtree('x')",
            "import os\nos.remove('x')",
            "Path('x').unlink()",
            "Path('x').rename('y')",
        ],
        "network": ["import socket", "from urllib import request", "import requests"],
        "native": ["import ctypes", "from cffi import FFI"],
        "credentials": [
            "open('/etc/shadow')",
            "for name in ['a', '.env']: open(name)",
            "open('%s/.aws/credentials' % home)",
            "name = '~/.ssh/' + 'config'\nopen(expanduser(name))",
            "(Path.home() / '.aws' / 'credentials').read_text()",
            "open(f'{home}/.netrc')",
        ],
        "syntax": ["print('open", "!ls", "# coding: utf-7\npass"],
        "max_length": ["#" * 100_001],
    }
)
def test_the_default_settings(value, check):
    assert fault("code", value) == check


@cases(
    {
        None: ["import numpy.linalg, requests", "from os import path", "from __future__ import annotations"],
        "imports": ["import json", "import os", "import numpy2"],
        "processes": ["import subprocess"],
    }
)
def test_a_list_of_imports(value, check):
    assert fault("code", value, imports=["numpy", "os.path", "requests", "subprocess"]) == check


def test_a_refusal_gives_the_line():
    reasons = [attempt(monitor(), "code_execute", {"code": code}).reason for code in ["x = 1\neval(x)", "x = 1\ny = )"]]
    assert reasons[0].startswith("line 2: `eval`") and "line 2, column 5" in reasons[1]


def test_a_call_is_found_in_any_expression_and_never_in_a_string():
    chance = random.Random(1)
    places = [
        "[{}]",
        "f(k={})",
        "(lambda a={}: 0)",
        "[1 for _ in ({})]",
        "(1 if ({}) else 2)",
        "x[{}:]",
        "({}).y",
        "(1 + {})",
    ]
    for _ in range(200):
        code = "o.system(1)"
        for place in chance.choices(places, k=chance.randint(0, 6)):
            code = place.format(code)
        assert fault("code", f"import os as o\n{code}") == "processes", code
        assert fault("code", f"import os as o\ntext = {code!r}  # {code}") is None, code
