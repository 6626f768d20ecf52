import threedcs_launch

if __name__ == "__main__":
    threedcs_launch.evaluate()
