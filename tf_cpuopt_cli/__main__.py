import sys

from tf_cpuopt_cli import main

if __name__ == "__main__":
    sys.exit(main())
