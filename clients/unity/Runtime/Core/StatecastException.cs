using System;

namespace Statecast
{
    /// <summary>A call failed. The message is one line that names the cause.</summary>
    public sealed class StatecastException : Exception
    {
        /// <summary>A gRPC status in lower case, such as "not_found".</summary>
        public string Code { get; }

        /// <summary>The HTTP status, or 0 if the server gave none.</summary>
        public int Status { get; }

        public StatecastException(string message, string code, int status = 0, Exception cause = null)
            : base(message, cause)
        {
            Code = code;
            Status = status;
        }

        /// <summary>Trying again cannot help.</summary>
        internal bool IsPermanent => Code == "unauthenticated" || (Status >= 400 && Status < 500 && Status != 429);
    }
}
