version: v2
lint:
  use: [STANDARD, COMMENTS]
  except:
    # The directory is named for the Python package.
    - PACKAGE_DIRECTORY_MATCH
    # Standard methods return the resource itself, as in Google's API guide.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
