if __name__ == "__main__":
    try:
        from remote_runtime.cli import main

        main()
    except KeyboardInterrupt:  # it came before `main` could catch it
        raise SystemExit(130) from None
