name: writes a tested greet module, then extends it

environment:
  setup: [pip install pytest]

turns:
  - prompt: >-
      Create greet.py with a function greet(name) that returns "Hello, NAME!",
      and pytest tests for it in test_greet.py.
    solution:
      files:
        greet.py: { from: solutions/first/greet.py }
        test_greet.py: { from: solutions/first/test_greet.py }
    checks:
      - name: greets by name
        run: python -c "from greet import greet; print(greet('World'))"
        contains: Hello, World!

  - prompt: Now give it an optional argument, shout, that returns the greeting in capitals. Test that too.
    solution:
      files:
        greet.py: { from: solutions/second/greet.py }
        test_greet.py: { from: solutions/second/test_greet.py }

checks:
  - name: shouts when asked
    run: python -c "from greet import greet; print(greet('World'), greet('World', shout=True))"
    contains: Hello, World! HELLO, WORLD!
  - name: its own tests pass
    tests: pytest
    min: 2
